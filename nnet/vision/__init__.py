"""Images, video and boxes, and how an image becomes a network's input."""
