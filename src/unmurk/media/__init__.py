"""Reading and writing photos and video. Knows nothing of models."""
