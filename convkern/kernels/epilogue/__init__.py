"""What follows a mainloop: the function, its arrays and its reductions."""
