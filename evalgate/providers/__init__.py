"""The services that serve the model, and how to sign in to each."""
