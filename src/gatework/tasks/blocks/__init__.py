"""Parts that the tasks' networks share, built so that they take less time than the recurrent layers."""
