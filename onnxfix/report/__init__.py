"""Results as text for people, and as JSON or annotations for programs."""
