"""The engine that plans and runs any stage. It knows no stage by name, but for the frames."""
