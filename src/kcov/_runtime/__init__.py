"""What any call runs on: the memory planner, threads, progress, argument checks and errors."""
