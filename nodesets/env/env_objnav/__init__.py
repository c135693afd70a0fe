"""Walking to a goal in a house: ObjectNav, its open-vocabulary form OVON, and PointNav."""
