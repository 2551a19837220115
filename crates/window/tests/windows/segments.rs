use ackline::Time;
use ackline_window::Segments;

#[test]
fn a_file_gives_the_same_segments_however_it_was_saved() {
    let span = |start: &str, end: &str| start.parse().unwrap()..end.parse().unwrap();
    let expected: Segments =
        [span("gps:1400000000", "gps:1400000010.5"), span("gps:1400000020", "gps:1400000030")]
            .into_iter()
            .collect();
    for (text, gps) in [
        ("1400000000 1400000010.5\n1400000020 1400000030\n", true),
        (
            "# seg\tstart\tstop\tduration\n0\t1400000000\t1400000010.5\t10.5\n1\t1400000020\t1400000030\t10\n",
            true,
        ),
        ("0 1400000020 1400000030 10\r1 1400000000 1400000010.5 10.5", true),
        (
            "Locked, run 4\r\n\r\nEND (GPS);Start (GPS);note\r\n1400000010,5;1400000000;ok\r\n;;\r\n1400000030;1400000020;\r\n",
            false,
        ),
        (
            "start,end\n\"2024-05-17 16:53:02\",2024-05-17T16:53:12.5Z\n17.05.2024 16:53:22, 1715964812000 # last\n",
            false,
        ),
        (
            "[[1400000000, 1400000010.5],\n {\"end\": \"gps:1400000030\", \"start\": 1400000020}]",
            true,
        ),
        ("[1400000000, 1400000005)\n[1400000003, 1400000010.5)\n[1400000020, 1400000030)\n", true),
    ] {
        assert_eq!(Segments::parse(text, gps).unwrap(), expected, "{text}");
        let utf16: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, utf16).unwrap();
        assert_eq!(Segments::read(file.path(), gps).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_file_that_is_wrong_or_unclear_names_its_line() {
    for (text, cause) in [
        ("1400000010 1400000000", "line 1: the segment ends"),
        ("1400000000 1400000010\n1400000020 soon", "line 2: `soon` is not a time"),
        ("1400000000 1400000010\n\n1400000020", "line 3: which of its 1 columns"),
        ("14000000x0 1400000010", "line 1: `14000000x0` is not a time"),
        ("03/02/2018,04/02/2018", "could be swapped"),
        ("start,end\n#VALUE!,1400000010\n1400000020,1400000030", "line 2: `#VALUE!` is not a time"),
        ("\"1,400,000,000\",\"1,400,000,010\"\n1400000020,1400000030", "line 1: which of its 8"),
        ("start,end\n", "no segment"),
    ] {
        let error = Segments::parse(text, false).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn set_operations_agree_with_membership() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut some = || -> Segments {
        (0..random.usize(0..6))
            .map(|_| Time::from_nanos(random.i64(0..30))..Time::from_nanos(random.i64(0..30)))
            .collect()
    };
    for _ in 0..300 {
        let (a, b) = (some(), some());
        assert!(a.spans().windows(2).all(|pair| pair[0].end < pair[1].start));
        for time in (0..30).map(Time::from_nanos) {
            let (in_a, in_b) =
                (a.spans().iter().any(|span| span.contains(&time)), b.contains(time));
            let found =
                [a.union(&b), a.intersection(&b), a.difference(&b)].map(|set| set.contains(time));
            assert_eq!(found, [in_a || in_b, in_a && in_b, in_a && !in_b]);
        }
    }
}
