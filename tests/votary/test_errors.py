import errno
import os

import pytest

from votary.errors import DiskFullError, describe_error, reporting_full_disk


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
def test_a_full_disk_is_one_error_wherever_it_is_met(number):
    full = OSError(number, os.strerror(number))
    with pytest.raises(DiskFullError) as caught, reporting_full_disk():
        raise full
    status, body = describe_error(full)
    assert (status, body["code"]) == (507, "disk_full")
    assert describe_error(caught.value) == (status, body)


def test_another_failure_to_write_is_not_called_a_full_disk():
    with pytest.raises(PermissionError) as caught, reporting_full_disk():
        raise OSError(errno.EACCES, "Permission denied")
    assert describe_error(caught.value)[0] == 500
