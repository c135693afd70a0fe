"""What the bundled envs share. It runs on Python 3.8 with NumPy alone."""
