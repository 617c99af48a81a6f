//! The `metrics` feature through the Prometheus exporter, which the library does not depend on.

use metrics_exporter_prometheus::PrometheusBuilder;
use ringpool::Builder;

fn scrape_of_a_pool_named(name: &str) -> String {
    let recorder = PrometheusBuilder::new().set_buckets(&[1e6]).unwrap().build_recorder();
    let pool = metrics::with_local_recorder(&recorder, || Builder::single().name(name).build());
    let pool = pool.unwrap();
    pool.submit(|| ()).unwrap().join().unwrap();
    recorder.handle().render()
}

/// The lines, in order, without the sums of times, which differ from run to run.
fn steady_lines(scrape: &str) -> Vec<&str> {
    let mut lines: Vec<_> = scrape.lines().filter(|line| !line.contains("_sum{")).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_hostile_pool_name_stays_inside_its_label() {
    let plain = scrape_of_a_pool_named("PLAIN");
    assert!(plain.contains("ringpool_completed_total{pool=\"PLAIN\"} 1\n"), "{plain}");
    for (name, escaped) in [
        ("a\"} 9\nforged{pool=\"b", r#"a\"} 9\nforged{pool=\"b"#),
        ("a\n# TYPE forged gauge", r"a\n# TYPE forged gauge"),
        (r"C:\new\", r"C:\\new\\"),
        // The exporter takes a backslash before a quote to be an escape already.
        (r#"a\",forged=\"b"#, r#"a\",forged=\"b"#),
        ("naïve {池}", "naïve {池}"),
    ] {
        let expected = plain.replace("PLAIN", escaped);
        assert_eq!(steady_lines(&scrape_of_a_pool_named(name)), steady_lines(&expected));
    }
}
