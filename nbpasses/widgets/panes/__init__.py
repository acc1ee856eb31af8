"""Each pane turns a session into plain state for its script in `js/`, and takes its actions."""
