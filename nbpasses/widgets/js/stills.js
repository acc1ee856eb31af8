// A page that is reloaded forgets which output each display id names, and Jupyter then drops the
// updates of a saved picture. This puts them in the notebook, where the host is JupyterLab's.

// Gives the function that stops following.
export function followStills(model) {
  const { kernel, context } = model.widget_manager ?? {};

  function follow(_, { header, content }) {
    const still = header.msg_type === "update_display_data" && content.transient?.display_id;
    if (!still || !model.get("stills").includes(still)) return;
    for (const { outputs } of context.model.cells) {
      for (let at = 0; at < (outputs?.length ?? 0); at++) {
        const html = String(outputs.get(at).data["text/html"] ?? "");
        if (!html.startsWith(`<div class="nbp-still ${still}"`)) continue;
        if (html === content.data["text/html"]) return; // Jupyter has seen to it.
        outputs.set(at, { output_type: "display_data", data: content.data, metadata: {} });
      }
    }
  }
  const messages = context?.model?.cells && kernel?.iopubMessage;
  messages?.connect(follow);
  return () => messages?.disconnect(follow);
}
