"""Whatever users hold their data in, as a source of checked chunks of rows."""
