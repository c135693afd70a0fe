// Each click is one command with an id of its own. Streamlit's buttons would merge quick clicks.
const COMMANDS = ["Play", "Pause", "Step", "Stop", "Reset"];

export default function ({ parentElement, data }) {
  const row = parentElement.querySelector(".play-buttons");
  row.shown = data;
  if (row.sent) return;
  row.sent = Promise.resolve();
  const refusal = parentElement.querySelector(".play-refusal");
  // The page learns of a new run later than the answer to the command that started it.
  let answered = null;
  for (const label of COMMANDS) {
    const button = row.appendChild(document.createElement("button"));
    button.textContent = label;
    button.onclick = () => {
      const { graph, delay_ms, run, at } = row.shown;
      const seen = answered && answered.at >= at ? answered.run : run;
      const id = `${Date.now()}-${Math.random()}`;
      const body = JSON.stringify({ id, command: label.toLowerCase(), graph, delay_ms, run: seen });
      const send = async () => {
        try {
          const headers = { "content-type": "application/json" };
          const reply = await fetch("canvas/play", { method: "POST", headers, body });
          const state = await reply.json();
          refusal.textContent = reply.ok ? "" : state.detail;
          const underWay = ["running", "paused"].includes(state.status);
          if (reply.ok) answered = { at: row.shown.at, run: underWay ? state.execution_id : null };
        } catch {
          refusal.textContent = "The dashboard does not answer.";
        }
      };
      row.sent = row.sent.then(send);
    };
  }
}
