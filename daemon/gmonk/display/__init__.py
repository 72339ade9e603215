"""What to tell a person about a run or a plan. Pure, and shared by the terminal and the HTML report."""
