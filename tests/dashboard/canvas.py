"""The canvas, driven by real mouse and key events. Each method is one gesture of a user's."""

from playwright.sync_api import expect

from tests.engine.graphs import const, counting, graph, loop


def endless_graph():
    nodes = {"a": const(0), **loop("l", 10_000), "inc": "inc"}
    return graph(nodes, f"a > l_in.init_x, {counting('l')}")


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Canvas:
    def __init__(self, page, url, query):
        self.page, self.gestures = page, 0
        page.goto(f"{url}/graph?{query}")
        expect(page.locator(".react-flow")).to_be_visible()
        self.settle()
        # Until they are routed, the wires are not where they will stay.
        expect(page.locator(".react-flow")).to_have_attribute("aria-busy", "false")

    def settle(self):
        expect(self.page.locator(".agent-canvas")).to_have_attribute("aria-busy", "false")
        self.page.evaluate(
            "new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )

    def card(self, node_id):
        return self.page.locator(f".card[data-node='{node_id}']")

    def head(self, node_id):
        return self.card(node_id).locator(".head")

    def port(self, end, side):
        node_id, name = end.split(".")
        return self.card(node_id).locator(f".{side}[data-port='{name}']")

    def dot(self, end, side):
        return self.port(end, side).locator(".react-flow__handle")

    def button(self, name):
        return self.page.locator(".agent-canvas").get_by_role("button", name=name, exact=True)

    def spot(self, x, y):
        """A place of the drawing area, in pixels from its corner."""
        box = self.page.locator(".react-flow").bounding_box()
        return box["x"] + x, box["y"] + y

    def click(self, what, **options):
        self.gestures += 1
        (self.button(what) if isinstance(what, str) else what).click(**options)

    def type(self, text):
        self.gestures += 1
        self.page.keyboard.type(text)

    def press(self, keys):
        self.gestures += 1
        self.page.keyboard.press(keys)

    def drag(self, start, end, before_dropping=lambda: None):
        self.gestures += 1
        start, end = (
            place if isinstance(place, tuple) else middle(place) for place in (start, end)
        )
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(start[0] + 4, start[1] + 4)
        self.page.mouse.move(*end, steps=3)
        before_dropping()
        self.page.mouse.up()

    def wire(self, source, target):
        """`target` is "node.port", or "node" to drop it on the node itself."""
        self.settle()
        end = self.dot(target, "input") if "." in target else self.head(target)
        self.drag(self.dot(source, "output"), end)

    def wire_to_new(self, source, x, y, item):
        self.settle()
        self.drag(self.dot(source, "output"), self.spot(x, y))
        offers = self.page.get_by_role("dialog", name="Nodes that fit")
        wanted = offers.get_by_role("button", name=item, exact=True)
        expect(wanted).to_be_in_viewport(ratio=0.9)
        self.click(wanted)

    def fill(self, label, text):
        """Two gestures: selecting what the field holds, and typing over it."""
        self.click(self.page.get_by_role("textbox", name=label, exact=True), click_count=3)
        self.type(f"{text}\n")

    def save(self):
        self.click("Save")
        self.settle()
        expect(self.page.get_by_role("alert")).to_contain_text("Saved")
        expect(self.page.get_by_text("Unsaved changes")).to_have_count(0)
