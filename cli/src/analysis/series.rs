//! A time series that is downsampled to a bounded number of points.

const MAX_POINTS: usize = 1000;

/// Keeps the maximum and the last value of each time bucket. The bucket width doubles as the series grows.
#[derive(Default)]
pub struct Series {
    /// Each point is a time in nanoseconds and a value.
    points: Vec<(u64, f64)>,
    /// The base-2 logarithm of the bucket width in nanoseconds.
    bucket_shift: u32,
    max: (u64, f64),
    last: (u64, f64),
}

impl Series {
    /// `time` must not decrease between calls.
    #[inline]
    pub fn add(&mut self, time: u64, value: f64) {
        if time >> self.bucket_shift != self.last.0 >> self.bucket_shift {
            self.flush_bucket();
            self.max = (time, value);
        } else if value > self.max.1 {
            self.max = (time, value);
        }
        self.last = (time, value);
    }

    #[cold]
    fn flush_bucket(&mut self) {
        self.points.extend([self.max, self.last]);
        if self.points.len() > MAX_POINTS {
            let (bucket_shift, first) = (self.bucket_shift + 1, self.points[0]);
            let mut coarser = Self { points: Vec::new(), bucket_shift, max: first, last: first };
            for &(time, value) in &self.points {
                coarser.add(time, value);
            }
            coarser.points.extend([coarser.max, coarser.last]);
            (self.points, self.bucket_shift) = (coarser.points, coarser.bucket_shift);
        }
    }

    pub fn end_time(&self) -> u64 {
        self.points().iter().map(|point| point.0).fold(0, u64::max)
    }

    pub fn points(&self) -> Vec<(u64, f64)> {
        let mut points = [&self.points[..], &[self.max, self.last]].concat();
        points.dedup();
        points.retain(|&point| point != (0, 0.0));
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downsampling_preserves_the_maximum_and_the_last_point() {
        let mut series = Series::default();
        for time in 1..1_000_000 {
            series.add(time * 7, if time == 1234 { 1e9 } else { (time % 100) as f64 });
        }
        let points = series.points();
        assert!((MAX_POINTS / 4..=MAX_POINTS + 4).contains(&points.len()));
        assert!(points.is_sorted_by_key(|point| point.0));
        assert!(points.contains(&(1234 * 7, 1e9)) && points.ends_with(&[(999_999 * 7, 99.0)]));
    }
}
