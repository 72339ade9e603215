-- Plainer names, and a column for what a role's name used to stand for.

ALTER TABLE gmonk.mark RENAME TO reversed_action;
ALTER TABLE gmonk.reborn RENAME TO oid_map;
ALTER TABLE gmonk.pending RENAME quiet TO bulk;

-- Whether `adopt` made the action out of an untagged transaction.
ALTER TABLE gmonk.action ADD adopted boolean NOT NULL DEFAULT false;
UPDATE gmonk.action SET adopted = true WHERE role = 'unknown role';
