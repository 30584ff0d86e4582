"""`python -m votary` is the `votary` command."""

from votary.cli import main

if __name__ == "__main__":
    main()
