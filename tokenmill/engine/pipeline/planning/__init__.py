"""What a build would do, judged from a sample of its input."""
