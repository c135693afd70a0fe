// Asks for the page to be drawn again, but only while it is idle and left alone.
const QUIET_MS = 700;
const shared = (window.agentcanvasRefresh ??= listen());

function listen() {
  const state = { busyUntil: 0, pressed: false };
  for (const name of ["pointerdown", "pointerup", "pointercancel", "keydown"]) {
    const noted = (event) => {
      state.pressed = name === "pointerdown" && event.button === 0;
      state.busyUntil = Date.now() + QUIET_MS;
    };
    addEventListener(name, noted, true);
  }
  return state;
}

export default function ({ data: { seconds, onlyIf }, setTriggerValue }) {
  let [due, outdated] = [Date.now() + seconds * 1000, !onlyIf];
  async function ask() {
    due = Infinity;
    const answer = fetch(onlyIf).then((reply) => reply.json());
    outdated = (await answer.catch(() => false)) === true;
    due = Date.now() + (outdated ? 0 : seconds * 1000);
  }
  const timer = setInterval(() => {
    const app = document.querySelector("[data-testid=stApp]");
    const idle = app?.dataset.testScriptState === "notRunning";
    const now = Date.now();
    if (!idle || document.hidden || shared.pressed || now < Math.max(due, shared.busyUntil)) return;
    if (!outdated) return ask();
    [due, outdated] = [now + seconds * 1000, !onlyIf];
    setTriggerValue("due", true);
  }, 50);
  return () => clearInterval(timer);
}
