// Asks for its fragment to be drawn again, but only while the page is idle and left alone.
const QUIET_MS = 700;
const shared = (window.agentcanvasRefresh ??= listen());

function listen() {
  const state = { busyUntil: 0, pressed: false };
  for (const name of ["pointerdown", "pointerup", "pointercancel", "keydown"]) {
    const noted = (event) => {
      state.pressed = name === "pointerdown" && event.button === 0;
      // The buttons that play a graph do not go through Streamlit.
      if (!event.target.closest?.(".play-buttons")) state.busyUntil = Date.now() + QUIET_MS;
    };
    addEventListener(name, noted, true);
  }
  return state;
}

export default function ({ data, setTriggerValue }) {
  let due = Date.now() + data * 1000;
  const timer = setInterval(() => {
    const app = document.querySelector("[data-testid=stApp]");
    const idle = app?.dataset.testScriptState === "notRunning";
    const now = Date.now();
    if (idle && !document.hidden && !shared.pressed && now >= Math.max(due, shared.busyUntil)) {
      due = now + data * 1000;
      // Another fragment's request must not take the place of this one.
      shared.busyUntil = now + 60;
      setTriggerValue("due", true);
    }
  }, 50);
  return () => clearInterval(timer);
}
