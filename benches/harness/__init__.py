"""The benchmark: `trials` lists what is measured, and `targets` what it should show."""
