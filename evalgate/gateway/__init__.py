"""The only way to the model. It holds the key, meters and caps spending, retries, and replays recorded turns."""
