//! The recipes and the tutorial, run as their pages say.
