"""Search a video in space and time by text and sound (AViON4D)."""
