# The checkpoint's kind; from scratch, the one that the action space calls for.
{}
