"""Who is using which hardware, among the threads of a process and among processes."""
