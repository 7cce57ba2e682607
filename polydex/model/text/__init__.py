"""What text means: its words, the words that stand for each other, and what a user types into a search box."""
