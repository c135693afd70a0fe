// Asks for new errors and shows each for a while. The page is not drawn again for it.
const EVERY_MS = 2000;
const SHOWN_MS = 10000;
const MAX_SHOWN = 3;

export default function ({ parentElement }) {
  const list = parentElement.querySelector(".toasts");
  // It outlives a change of page.
  const state = (window.agentcanvasToasts ??= { since: null, told: new Set(), asking: false });

  function show(title, message) {
    const others = [...list.children];
    if (others.length >= MAX_SHOWN || others.some((each) => each.textContent === title + message)) return;
    const toast = list.appendChild(document.createElement("div"));
    toast.append(Object.assign(document.createElement("b"), { textContent: title }), message);
    Object.assign(toast, { className: "toast", role: "status", onclick: () => toast.remove() });
    setTimeout(() => toast.remove(), SHOWN_MS);
  }

  async function ask() {
    if (state.asking || document.hidden) return;
    state.asking = true;
    try {
      const reply = await fetch(`news/errors${state.since ? `?since=${state.since}` : ""}`);
      const { now, errors } = await reply.json();
      state.since = now;
      for (const { id, title, message } of errors) {
        if (!state.told.has(id)) show(title, message);
        state.told.add(id);
      }
    } catch {
      // The dashboard is away, which Streamlit says.
    }
    state.asking = false;
  }

  ask();
  const timer = setInterval(ask, EVERY_MS);
  return () => clearInterval(timer);
}
