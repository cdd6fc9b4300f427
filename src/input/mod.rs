//! Files into units: lines, CSV, JSON arrays, NUL lists and folders.
