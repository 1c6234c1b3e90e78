//! Prints the totals of each log at the given locations, one tab-separated line a log.

fn main() -> Result<(), spillgate_events::Error> {
    for location in std::env::args().skip(1) {
        for log in spillgate_events::find_logs(&location)? {
            match log.read() {
                Ok(app) => {
                    let sums = app.totals.metrics;
                    let (memory, disk) = (sums.memory_bytes_spilled, sums.disk_bytes_spilled);
                    let (read, written) = (sums.shuffle_read_bytes(), sums.shuffle_write_bytes);
                    let (tasks, gaps) = (app.totals.tasks, app.gaps.sentences().join(" "));
                    println!("{}\t{tasks}\t{memory}\t{disk}\t{read}\t{written}\t{gaps}", log.location());
                }
                Err(error) => eprintln!("error: {error}"),
            }
        }
    }
    Ok(())
}
