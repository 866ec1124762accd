"""What makes a session's interpreter a notebook. Each module is compiled when a step first needs it."""
