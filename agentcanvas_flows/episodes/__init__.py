"""Selecting, beginning and playing one episode, the same for every command. Internal."""
