"""Times each feature through the interface that users call, on a small input and on ten times that."""
