"""Running a command over many sources: source discovery, the resume journal, concurrency and the job loop."""
