"""The README's picture of step time against the memory limit."""

import math

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 50, 540, 16, 250
BLUE, RED = "#1f6fb2", "#c2462e"


def draw(points: list[Point], torch: Point, weights: int) -> str:
    """Each point is a limit, as a multiple of the weights, and the seconds of a step."""
    widest = math.ceil(max(share for share, _ in [*points, torch])) + 0.2
    longest = max(seconds for _, seconds in [*points, torch])
    tick = max(1, math.ceil(longest / 5))
    highest = tick * math.ceil(longest * 1.1 / tick)

    def x(share: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * share / widest, 1)

    def y(seconds: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * seconds / highest, 1)

    def text(left: float, top: float, words: str, anchor: str = "middle", ink: str = "#222") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{ink}">{words}</text>'

    parts = ['<rect width="560" height="300" fill="#fff"/>']
    for seconds in range(0, highest + 1, tick):
        parts.append(f'<path d="M{LEFT} {y(seconds)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, y(seconds) + 4, f"{seconds} s", "end"))
    parts += [text(x(share), BOTTOM + 17, f"{share}×") for share in range(int(widest) + 1)]
    axis = f"memory limit, as a multiple of the weights' {weights / 1e6:.0f} MB"
    line = " ".join(f"{x(share)},{y(seconds)}" for share, seconds in points)
    lowest = min(points)
    parts += [
        text((LEFT + RIGHT) / 2, BOTTOM + 38, axis),
        f'<path d="M{x(torch[0])} {TOP}V{BOTTOM}" stroke="{RED}" stroke-dasharray="4 3"/>',
        f'<circle cx="{x(torch[0])}" cy="{y(torch[1])}" r="4" fill="{RED}"/>',
        text(x(torch[0]) + 8, y(torch[1]) - 6, "its step", "start", RED),
        text(x(torch[0]) - 6, BOTTOM - 10, "the least that PyTorch needs", "end", RED),
        f'<polyline points="{line}" fill="none" stroke="{BLUE}" stroke-width="2"/>',
        *(f'<circle cx="{x(share)}" cy="{y(at)}" r="3.5" fill="{BLUE}"/>' for share, at in points),
        text(x(lowest[0]) + 10, y(lowest[1]) - 6, "encore's step, with --offload", "start", BLUE),
    ]
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="560" viewBox="0 0 560 300" '
    return head + 'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
