"""The parts of a GLB file, on NumPy alone.

trimesh misreads fans, sparse and integer accessors and meshes below cameras, and drops textures
that it cannot open, all without a word. A damaged part raises one of DAMAGE here.
"""

DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError)
