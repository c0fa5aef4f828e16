SELECT icao, iata, name, city, country,
       CAST(elevation AS DOUBLE) AS elevation, CAST(lat AS DOUBLE) AS lat, CAST(lon AS DOUBLE) AS lon, tz
FROM read_csv($file, all_varchar = true)
