-- Whether the reversal was of some columns only.
ALTER TABLE gmonk.reversal ADD by_column boolean NOT NULL DEFAULT false;
