-- pg_dump of a schema that the release wrote. `released.py` says what it holds.
CREATE SCHEMA ragward;
CREATE TABLE ragward.chunks (
    part bytea NOT NULL,
    key bytea NOT NULL,
    chunk integer NOT NULL,
    byte_start integer NOT NULL,
    byte_end integer NOT NULL,
    start integer NOT NULL,
    "end" integer NOT NULL,
    first_line integer NOT NULL,
    last_line integer NOT NULL,
    length integer NOT NULL,
    terms bigint[] NOT NULL,
    frequencies bytea NOT NULL
)
WITH (toast_tuple_target='8160');
CREATE TABLE ragward.collections (
    key bytea NOT NULL,
    name text NOT NULL,
    embedder text NOT NULL,
    dimensions integer NOT NULL,
    language text NOT NULL,
    recipe text NOT NULL
);
CREATE TABLE ragward.contents (
    part bytea NOT NULL,
    key bytea NOT NULL,
    content bytea NOT NULL
);
ALTER TABLE ONLY ragward.contents ALTER COLUMN content SET STORAGE EXTERNAL;
CREATE TABLE ragward.documents (
    part bytea NOT NULL,
    key bytea NOT NULL,
    chunks integer NOT NULL,
    tokens bigint NOT NULL,
    bytes bigint NOT NULL,
    access bytea[] NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL,
    title text NOT NULL,
    source text NOT NULL,
    heading text NOT NULL,
    digest text NOT NULL,
    chunking text NOT NULL,
    pages bigint[],
    sequence bigint,
    principals text[] NOT NULL,
    metadata text NOT NULL,
    access_sequence bigint
);
CREATE TABLE ragward.graphed_parts (
    part bytea NOT NULL
);
CREATE TABLE ragward.notes (
    part bytea NOT NULL,
    key bytea NOT NULL,
    note bytea NOT NULL
);
CREATE TABLE ragward.schema_version (
    version integer NOT NULL
);
CREATE TABLE ragward.tombstones (
    part bytea NOT NULL,
    key bytea NOT NULL,
    sequence bigint NOT NULL,
    access_sequence bigint
);
CREATE TABLE ragward.vectors_74fec0c33e96ab90ac88666979207a50 (
    part bytea NOT NULL,
    key bytea NOT NULL,
    chunk integer NOT NULL,
    text_key bytea NOT NULL,
    graphed boolean NOT NULL,
    vector public.vector(8) NOT NULL
)
WITH (toast_tuple_target='8160');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x696ec0f68c80d2699733d33e80a7b6eb', 0, 0, 16, 0, 16, 1, 1, 3, '{-4308326521317470844,85800816248013179,1659695270030305004}', '\x010101');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', 0, 0, 13, 0, 13, 1, 1, 2, '{89356960468860357,85800816248013179}', '\x0101');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', 1, 15, 32, 15, 32, 3, 3, 4, '{5634926102441812230,8189283020948729863,112954595697395929,4067718818840028374}', '\x01010101');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0f719b1f3a428a4dd53c61b3bdc5c2ec', 0, 0, 14, 0, 14, 1, 1, 2, '{-3187698321423889632,85800816248013179}', '\x0101');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', 0, 0, 19, 0, 19, 1, 1, 5, '{-7438665891500410460,-4911780848919507236,-4721650927166912947,6645452431396484818,3892319260614495540}', '\x0101010101');
INSERT INTO ragward.chunks VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', 1, 20, 38, 20, 26, 2, 2, 12, '{-2473095447992923538,-7367456650609929432,-4911780848919507236,5170163146686273986,8697967286755788256,8774407684170022634,8252327780484650685,1745654128429100476,2143425340539455502,2531106796218502315,2748990835833197284,3702501493893689464}', '\x010101010101010101010101');
INSERT INTO ragward.chunks VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\xb65afaa9343dc926e3afd7e9cb783c00', 0, 0, 12, 0, 12, 1, 1, 2, '{9118426789448594138,366655700442301956}', '\x0101');
INSERT INTO ragward.collections VALUES ('\x74fec0c33e96ab90ac88666979207a50', 'kb', 'format 1 fixture', 8, 'english', 'null');
INSERT INTO ragward.contents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x696ec0f68c80d2699733d33e80a7b6eb', '\x5061792072756c6573206170706c792e');
INSERT INTO ragward.contents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', '\x4275646765742072756c65732e0a0a546865206d6572676572206973206f6e2e');
INSERT INTO ragward.contents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0f719b1f3a428a4dd53c61b3bdc5c2ec', '\x52657475726e732072756c65732e');
INSERT INTO ragward.contents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', '\x436c61696d73206e65656420612062696c6c2e0ae587bae5b7aee99c80e8a681e58f91e7a5a8');
INSERT INTO ragward.contents VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\xb65afaa9343dc926e3afd7e9cb783c00', '\x4f746865722072756c65732e');
INSERT INTO ragward.documents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x696ec0f68c80d2699733d33e80a7b6eb', 1, 3, 16, '{"\\x5cb190c7630a4f03998b82959239d24a"}', '/srv/drive/hr/pay/scale.md', 'cce16454bae35a8f839e09a827da77c4', '', '', '', 'cce16454bae35a8f839e09a827da77c4', '20/0/0', NULL, NULL, '{role:hr}', '{}', NULL);
INSERT INTO ragward.documents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0f719b1f3a428a4dd53c61b3bdc5c2ec', 1, 2, 14, '{"\\x0e339fb0e989ece7fddbb50a19ae398c"}', 'row-1', '0000000000000000@/srv/tables/faq.csv', '', '', '', '0ae6379108eff28ea79e9a42dd1fcf54', '20/0/0', NULL, NULL, '{role:support}', '{}', NULL);
INSERT INTO ragward.documents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', 2, 17, 38, '{"\\xa58fe8ee03477bd4361a68fdae4b1090","\\xfb0af5a7e4351961cefe7a056031d6e6","\\xeda926b324b204b78ad5f7cfe01281c6"}', 'travel', 'v1', 'Travel', 'policies/travel.pdf', 'Travel', '922d870b0330db67f2fc325ccf2685d7', '20/0/0', '{0,20}', 3, '{role:employee}', '{"tags":["money"],"year":2024}', 4);
INSERT INTO ragward.documents VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', 2, 6, 32, '{"\\x5509aa9e0b5a746e6b871450b1e083fe"}', 'budget', '2e1b6f7422e7ff6fcc0de8bf343859c6', '', '', '', '2e1b6f7422e7ff6fcc0de8bf343859c6', '20/0/0', NULL, NULL, '{role:board}', '{}', 12);
INSERT INTO ragward.documents VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\xb65afaa9343dc926e3afd7e9cb783c00', 1, 2, 12, '{"\\x54c836f74881f76222ea6dd13d6a3bf3"}', '/srv/drive/other.md', '9c613b41aa5e286307a05a1326b7d83b', '', '', '', '9c613b41aa5e286307a05a1326b7d83b', '20/0/0', NULL, NULL, '{ragward:tenant}', '{}', NULL);
INSERT INTO ragward.notes VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x58a03c9238f0330589bcb2fad1680671', '\x7b227072696e636970616c73223a5b312c5b22726f6c653a656d706c6f796565225d5d7d');
INSERT INTO ragward.notes VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\xc44ed02d220a90a7806ebf28a0c59dcf', '\x7b227072696e636970616c73223a5b322c5b22726f6c653a6872225d5d7d');
INSERT INTO ragward.notes VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x72febbb8281b7d030e898e7d81bbd108', '\x7b227072696e636970616c73223a5b332c5b22726f6c653a737570706f7274225d5d7d');
INSERT INTO ragward.notes VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x15722551ab997afdfc14a461a9ef8d6e', '\x34');
INSERT INTO ragward.notes VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x73f3e93e11ecf00ba24fc886abc4a158', '\x7b227072696e636970616c73223a5b342c5b22726f6c653a6c6567616c225d5d7d');
INSERT INTO ragward.notes VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\x15722551ab997afdfc14a461a9ef8d6e', '\x31');
INSERT INTO ragward.notes VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\x58a03c9238f0330589bcb2fad1680671', '\x7b227072696e636970616c73223a5b312c5b22726f6c653a676c6f626578225d5d7d');
INSERT INTO ragward.schema_version VALUES (1);
INSERT INTO ragward.tombstones VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x283bb9deef02e6843abfb538efa1eca7', 8, NULL);
INSERT INTO ragward.tombstones VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x6497e4b3d7bed16979a343a7db4efa6d', 8, NULL);
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x696ec0f68c80d2699733d33e80a7b6eb', 0, '\x4a8a483927c1d7ff143bab61b16d2401cce16454bae35a8f839e09a827da77c4', false, '[-0.5594299,-0.30283806,-0.0343117,-0.5683808,0.49379012,0.088016964,0.13873862,0.016409943]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', 0, '\x4a8a483927c1d7ff143bab61b16d24017c4920b7471473b45b8aa0210abde216', false, '[0.04445817,-0.22784813,-0.1945045,-0.6446435,0.26119176,-0.41123807,-0.50015444,0.072244525]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0af96a8ed622a394e8b2a239284ee46e', 1, '\x4a8a483927c1d7ff143bab61b16d2401e76e4198021911ca1d83656634b533fa', false, '[0.4876211,-0.49402034,-0.010238764,-0.35963657,-0.5144979,0.27388692,-0.03327598,0.21885356]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0f719b1f3a428a4dd53c61b3bdc5c2ec', 0, '\x4a8a483927c1d7ff143bab61b16d24010ae6379108eff28ea79e9a42dd1fcf54', false, '[0.0103093125,0.5231976,-0.6314454,-0.41494983,0.12628908,0.32732067,0.17783564,0.023195954]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', 0, '\x4a8a483927c1d7ff143bab61b16d24016fb0cf89c8438806aa6f8bff55dc879c', false, '[-0.4169292,0.19596986,-0.16966519,0.20386127,0.04340272,-0.44060338,0.21964407,0.6878674]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4a8a483927c1d7ff143bab61b16d2401', '\x0209442e115ad7bc79fd281d91423a86', 1, '\x4a8a483927c1d7ff143bab61b16d2401106dea0f175d8128e4d590188c70c6af', false, '[-0.21264698,-0.41438898,0.3462329,0.21264698,-0.41984147,-0.605226,-0.23990941,0.13358591]');
INSERT INTO ragward.vectors_74fec0c33e96ab90ac88666979207a50 VALUES ('\x4eac0430d99b50806b74bac3825ce578', '\xb65afaa9343dc926e3afd7e9cb783c00', 0, '\x4eac0430d99b50806b74bac3825ce5789c613b41aa5e286307a05a1326b7d83b', false, '[0.21253234,0.33712026,-0.59118193,-0.5276665,-0.31757706,0.18810333,-0.27360487,0.04641511]');
ALTER TABLE ONLY ragward.chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (part, key, chunk);
ALTER TABLE ONLY ragward.collections
    ADD CONSTRAINT collections_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ragward.contents
    ADD CONSTRAINT contents_pkey PRIMARY KEY (part, key);
ALTER TABLE ONLY ragward.documents
    ADD CONSTRAINT documents_pkey PRIMARY KEY (part, key);
ALTER TABLE ONLY ragward.graphed_parts
    ADD CONSTRAINT graphed_parts_pkey PRIMARY KEY (part);
ALTER TABLE ONLY ragward.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (part, key);
ALTER TABLE ONLY ragward.tombstones
    ADD CONSTRAINT tombstones_pkey PRIMARY KEY (part, key);
ALTER TABLE ONLY ragward.vectors_74fec0c33e96ab90ac88666979207a50
    ADD CONSTRAINT vectors_74fec0c33e96ab90ac88666979207a50_pkey PRIMARY KEY (part, key, chunk);
CREATE INDEX chunks_terms_idx ON ragward.chunks USING gin (terms) WITH (gin_pending_list_limit='1024');
CREATE INDEX documents_access_idx ON ragward.documents USING gin (access) WITH (fastupdate=off);
CREATE INDEX vectors_74fec0c33e96ab90ac88666979207a50_text_key_idx ON ragward.vectors_74fec0c33e96ab90ac88666979207a50 USING btree (text_key);
CREATE INDEX vectors_74fec0c33e96ab90ac88666979207a50_vector_idx ON ragward.vectors_74fec0c33e96ab90ac88666979207a50 USING hnsw (vector public.vector_ip_ops) WHERE graphed;
