"""Furnished houses from a seed. A layout is plain data; only `build_surfaces` makes a mesh."""

from .generator import choose_start, generate_house
from .layout import Doorway, House, Piece, Rect, Room
from .mesh import build_surfaces
from .questions import QUESTION_SPLITS, HouseQuestion, generate_questions
from .routes import Route, generate_route
from .searches import SEARCH_SPLITS, Search, find_view_points, generate_searches, goal_positions
from .semantics import GOAL_CATEGORIES, SEMANTIC_CATEGORIES, semantic_frame

__all__ = [
    "GOAL_CATEGORIES",
    "QUESTION_SPLITS",
    "SEARCH_SPLITS",
    "SEMANTIC_CATEGORIES",
    "Doorway",
    "House",
    "HouseQuestion",
    "Piece",
    "Rect",
    "Room",
    "Route",
    "Search",
    "build_surfaces",
    "choose_start",
    "find_view_points",
    "generate_house",
    "generate_questions",
    "generate_route",
    "generate_searches",
    "goal_positions",
    "semantic_frame",
]
