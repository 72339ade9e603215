"""What an agent written in Python uses: runs, steps, tools, and a hook for each driver."""
