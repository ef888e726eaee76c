"""Training, calibrating and evaluating the built-in recognizer."""
