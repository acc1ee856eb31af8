// A pane's actions on their way to the kernel, which may stop or restart at any time.

// The scripts send these by themselves, so nobody is waiting to hear that they failed.
const UNASKED = ["measure", "resize"];

// `changed` is called whenever `busy`, `gone` or `refused` may have changed.
export function kernelLink(model, changed) {
  const waiting = new Map();
  const link = { send, busy: false, gone: false, refused: false };

  function report() {
    link.busy = [...waiting.values()].some(({ action }) => action !== "measure");
    changed();
  }

  function answer(ticket, succeeded) {
    waiting.get(ticket)?.resolve(succeeded);
    waiting.delete(ticket);
    report();
  }

  function lose() {
    link.gone = true;
    for (const [ticket, { action }] of waiting) {
      if (!UNASKED.includes(action)) link.refused = action !== "dismiss";
      answer(ticket, false);
    }
    report();
  }

  // Resolves, once the kernel has done the action, to whether it went well. Every view of the
  // pane hears the answer, so it bears a ticket.
  function send(action, details) {
    const ticket = Math.random().toString(36);
    const answered = new Promise((resolve) => waiting.set(ticket, { action, resolve }));
    try {
      model.send({ action, ticket, ...details });
      report();
    } catch {
      lose(); // After a crash or a shutdown, this is the only sign that Jupyter gives.
    }
    return answered;
  }

  model.on("msg:custom", ({ ticket, succeeded }) => answer(ticket, succeeded));
  model.on("comm_live_update", lose); // A restart. A widget that has lost its kernel never regains it.
  return link;
}
