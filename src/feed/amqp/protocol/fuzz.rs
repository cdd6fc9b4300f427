//! Whatever bytes arrive, the parsers neither panic nor lose count of the offsets.
