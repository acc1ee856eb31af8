"""Drive the panes with the actions that their scripts send."""

import nbpasses as nbp


def do(pane, action, **arguments):
    pane.act(action, **arguments)
    assert pane.error == ""


def row(explorer, name):
    return next(row for row in explorer.passes_pane.state["rows"] if row["name"] == name)


def measure_all(explorer):
    while not explorer.passes_pane.state["measured"]:
        do(explorer.passes_pane, "measure")


def looping(rows=4):
    b = nbp.GraphBuilder()
    x = b.input("x", (rows, 8))

    def body(count, t):
        mixed = b.softmax(t, name="mix")
        return count + 1, b.cond(mixed.sum() > 0, lambda: mixed - x, lambda: b.exp(t, name="never"))

    return b.build(y=b.tanh(b.while_loop(lambda count, t: count < 3, body, (0, x))[1]))
