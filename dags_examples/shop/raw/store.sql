SELECT * FROM (VALUES (1, 'Lisbon', 'south'), (2, 'Porto', 'north'), (3, 'Faro', 'south')) AS v (store_id, city, region)
