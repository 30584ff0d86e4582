"""The engine: importers turn fitted models into neutral steps, which run on kernels that know no library."""
