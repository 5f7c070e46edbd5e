"""What both styles plan with: tasks, their order in waves, and memory."""
