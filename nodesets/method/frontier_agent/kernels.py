"""The loops over points and cells, compiled by numba. Lengths are in cells unless named."""

from __future__ import annotations

import heapq
import math

import numpy as np

from ..._compiling import compiled
from .values import CELL_M, FREE, FURNITURE, UNKNOWN, WALL

Numbers = tuple[float, ...]
# A map's cells, clearance and bumps.
Layers = tuple[np.ndarray, ...]

# Something that reaches from the floor into these heights hides what is behind it.
_WALL_FROM_M, _WALL_TO_M = 1.2, 1.8
# Rays further to the side than this, as the tangent of their bearing, mark nothing as seen.
_WIDEST = 4.0
# What a route pays, in steps, at each of the three places that are checked along a step.
_UNKNOWN_COST, _NEAR_COST, _TIGHT_COST, _BUMP_COST = 0.3, 0.1, 4.0, 8.0
_NEAR_M = 0.1
_TURN_COST = 0.4
# What it pays for each cell by which it ends short of its goal, and by how many it may.
_SHORT_COST, _MOST_SHORT = 1.5, 24.0


@compiled()
def back_project(
    depth: np.ndarray,
    stride: int,
    lens: Numbers,
    colour_lens: Numbers,
    depth_range: Numbers,
    camera: Numbers,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a cloud's points in metres, `is_far` and `pixels`, for every `stride`th pixel.

    A lens is fx, fy, cx and cy. The colour camera's are shares of its frame's size.
    """
    fx, fy, cx, cy = lens
    near, far = depth_range
    x, y, height, heading, tilt = camera
    cos_h, sin_h = math.cos(heading), math.sin(heading)
    cos_t, sin_t = math.cos(tilt), math.sin(tilt)
    most = (depth.shape[0] // stride + 1) * (depth.shape[1] // stride + 1)
    points, pixels = np.empty((most, 3), np.float32), np.empty((most, 2), np.float32)
    is_far, count = np.empty(most, np.bool_), 0
    for row in range(stride // 2, depth.shape[0], stride):
        down = (row + 0.5 - cy) / fy
        for column in range(stride // 2, depth.shape[1], stride):
            # 0 is either too near or a hole in the scene, so it says nothing.
            if not depth[row, column] > 0:
                continue
            right = (column + 0.5 - cx) / fx
            along = near + depth[row, column] * (far - near)
            ahead = along * (cos_t + down * sin_t)
            points[count, 0] = x + ahead * cos_h + along * right * sin_h
            points[count, 1] = y + ahead * sin_h - along * right * cos_h
            points[count, 2] = height + along * (sin_t - down * cos_t)
            pixels[count, 0] = down * colour_lens[1] + colour_lens[3]
            pixels[count, 1] = right * colour_lens[0] + colour_lens[2]
            is_far[count] = depth[row, column] >= 1
            count += 1
    return points[:count], is_far[:count], pixels[:count]


@compiled()
def bounds(points: np.ndarray) -> Numbers:
    """Return the least x and y, and the greatest. NumPy is ten times slower along this axis."""
    x0, y0, x1, y1 = np.inf, np.inf, -np.inf, -np.inf
    for k in range(len(points)):
        x0, x1 = min(x0, points[k, 0]), max(x1, points[k, 0])
        y0, y1 = min(y0, points[k, 1]), max(y1, points[k, 1])
    return x0, y0, x1, y1


@compiled()
def mark_obstacles(
    cells: np.ndarray,
    clearance_m: np.ndarray,
    origin: np.ndarray,
    points: np.ndarray,
    is_far: np.ndarray,
    heights_m: Numbers,
    reach: int,
) -> None:
    """Mark the points within `heights_m`, and lower the clearance up to `reach` around them."""
    for k in range(len(points)):
        if is_far[k] or not heights_m[0] < points[k, 2] <= heights_m[1]:
            continue
        i, j = int((points[k, 0] - origin[0]) / CELL_M), int((points[k, 1] - origin[1]) / CELL_M)
        if cells[i, j] >= FURNITURE:
            continue
        cells[i, j] = FURNITURE
        for a in range(max(i - reach, 0), min(i + reach + 1, cells.shape[0])):
            for b in range(max(j - reach, 0), min(j + reach + 1, cells.shape[1])):
                apart_m = CELL_M * math.sqrt((a - i) ** 2 + (b - j) ** 2)
                clearance_m[a, b] = min(clearance_m[a, b], apart_m)
    for k in range(len(points)):
        if is_far[k] or not _WALL_FROM_M < points[k, 2] < _WALL_TO_M:
            continue
        i, j = int((points[k, 0] - origin[0]) / CELL_M), int((points[k, 1] - origin[1]) / CELL_M)
        if cells[i, j] == FURNITURE:
            cells[i, j] = WALL


@compiled()
def mark_seen(
    cells: np.ndarray,
    origin: np.ndarray,
    points: np.ndarray,
    eye: Numbers,
    spacing: float,
    sight: float,
) -> None:
    """Mark the unknown cells as free, along each bearing as far as it was seen below the eye."""
    x, y, eye_height_m, heading = eye
    cos, sin = math.cos(heading), math.sin(heading)
    # Wider than the rays are apart, so that no slice of the view is without one.
    slices = 1 / (1.5 * spacing)
    farthest = np.zeros(int(2 * _WIDEST * slices) + 1)
    for k in range(len(points)):
        dx, dy = (points[k, 0] - origin[0]) / CELL_M - x, (points[k, 1] - origin[1]) / CELL_M - y
        ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
        if points[k, 2] <= eye_height_m and abs(left) < _WIDEST * ahead:
            bearing = int((left / ahead + _WIDEST) * slices)
            farthest[bearing] = max(farthest[bearing], ahead)
    for i in range(max(int(x - sight), 0), min(int(x + sight) + 1, cells.shape[0])):
        for j in range(max(int(y - sight), 0), min(int(y + sight) + 1, cells.shape[1])):
            if cells[i, j] != UNKNOWN:
                continue
            dx, dy = i + 0.5 - x, j + 0.5 - y
            ahead, left = dx * cos + dy * sin, dy * cos - dx * sin
            if abs(left) >= _WIDEST * ahead or dx * dx + dy * dy > sight * sight:
                continue
            if ahead < farthest[int((left / ahead + _WIDEST) * slices)]:
                cells[i, j] = FREE


@compiled()
def edge_of_the_seen(cells: np.ndarray, clearance_m: np.ndarray, least_m: float) -> np.ndarray:
    """Return the indices of the free cells that border on unknown ones, and not on obstacles."""
    found, count = np.empty((cells.size, 2), np.int32), 0
    for i in range(1, cells.shape[0] - 1):
        for j in range(1, cells.shape[1] - 1):
            least = min(cells[i - 1, j], cells[i + 1, j], cells[i, j - 1], cells[i, j + 1])
            if cells[i, j] == FREE and least == UNKNOWN and clearance_m[i, j] >= least_m:
                found[count, 0], found[count, 1] = i, j
                count += 1
    return found[:count].copy()


@compiled()
def nearest_in_sight(
    cells: np.ndarray, x: float, y: float, goals: np.ndarray, limit: float
) -> tuple[int, float]:
    """Return the nearest goal within `limit` that no wall hides, or -1, and its distance."""
    nearest = -1
    for k in range(len(goals)):
        dx, dy = goals[k, 0] - x, goals[k, 1] - y
        if dx * dx + dy * dy > limit * limit:
            continue
        distance = math.sqrt(dx * dx + dy * dy)
        # The last cells are the goal's own: a tall object is a wall on the map.
        for along in np.arange(0.5, distance - 1.5, 0.5):
            i, j = int(x + dx * along / distance), int(y + dy * along / distance)
            if 0 <= i < cells.shape[0] and 0 <= j < cells.shape[1] and cells[i, j] == WALL:
                break
        else:
            nearest, limit = k, distance
    return nearest, limit


@compiled()
def step_cost(layers: Layers, radius_m: float, x: float, y: float, dx: float, dy: float) -> float:
    """Return what a step costs: 1 over open floor, and infinity through an obstacle.

    A gap that looks too tight is only dear, since the map is coarser than the body.
    """
    cells, clearance_m, bumps = layers
    cost = 1.0
    for share in (1 / 3, 2 / 3, 1.0):
        i, j = math.floor(x + share * dx), math.floor(y + share * dy)
        if not (0 <= i < cells.shape[0] and 0 <= j < cells.shape[1]):
            return np.inf
        room_m = clearance_m[i, j]
        if room_m < max(radius_m / 2, 1.5 * CELL_M):
            return np.inf
        cost += _TIGHT_COST * (room_m < radius_m + CELL_M / 2)
        cost += _NEAR_COST * (room_m < radius_m + _NEAR_M)
        cost += _UNKNOWN_COST * (cells[i, j] == UNKNOWN) + _BUMP_COST * bumps[i, j]
    return cost


@compiled()
def route_cost(layers: Layers, radius_m: float, places: np.ndarray) -> float:
    cost = 0.0
    for k in range(len(places) - 1):
        dx, dy = places[k + 1, 0] - places[k, 0], places[k + 1, 1] - places[k, 1]
        cost += step_cost(layers, radius_m, places[k, 0], places[k, 1], dx, dy)
    return cost


@compiled()
def search(
    layers: Layers,
    radius_m: float,
    start: np.ndarray,
    steps: np.ndarray,
    goals: np.ndarray,
    within: float,
) -> tuple[np.ndarray, int]:
    """Return the cheapest route to within `within` of a goal, or else near one, and that goal.

    It is Dijkstra's search over the body's own `steps`, which are ordered by heading, so that the
    route can be walked exactly. SciPy's would need the whole graph built first, and cannot stop
    early. A square of 2 x 2 cells keeps only the cheapest arrival. The goal is -1 if none is near.
    """
    cells = layers[0]
    cheapest = np.full((cells.shape[0] // 2 + 1, cells.shape[1] // 2 + 1), np.inf)
    # An arrival is x, y, the index of its heading, and the arrival before it.
    arrivals = [(start[0], start[1], 0, -1)]
    queue = [(0.0, 0)]
    best_cost, best, goal = np.inf, 0, -1
    while queue and queue[0][0] < best_cost:
        cost, index = heapq.heappop(queue)
        x, y, facing, _ = arrivals[index]
        if index and cost > cheapest[int(x) // 2, int(y) // 2]:
            continue
        near, distance = nearest_in_sight(cells, x, y, goals, within + _MOST_SHORT)
        total = cost + _SHORT_COST * max(distance - within, 0.0)
        if near >= 0 and total < best_cost:
            best_cost, best, goal = total, index, near
        for heading in range(len(steps)):
            dx, dy = steps[heading, 0], steps[heading, 1]
            i, j = int(x + dx) // 2, int(y + dy) // 2
            turns = abs(heading - facing)
            then = cost + _TURN_COST * min(turns, len(steps) - turns)
            if not (0 <= i < cheapest.shape[0] and 0 <= j < cheapest.shape[1]):
                continue
            if then + 1 >= cheapest[i, j]:
                continue
            then += step_cost(layers, radius_m, x, y, dx, dy)
            if then < cheapest[i, j]:
                cheapest[i, j] = then
                arrivals.append((x + dx, y + dy, heading, index))
                heapq.heappush(queue, (then, len(arrivals) - 1))
    backwards = []
    while best > 0:
        x, y, _, best = arrivals[best]
        backwards.append((x, y))
    route = np.empty((len(backwards), 2))
    for k, (x, y) in enumerate(backwards[::-1]):
        route[k, 0], route[k, 1] = x, y
    return route, goal
