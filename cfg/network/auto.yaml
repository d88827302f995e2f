# The checkpoint's kind; without one, the MLP.
{}
