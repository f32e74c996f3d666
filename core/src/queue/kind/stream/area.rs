//! The parts of the earth by which LavinMQ's filters select messages.

use alloc::vec::Vec;

use libm::{asin, cos, pow, sin, sqrt};

use crate::wire::{Table, Value};

const EARTH_RADIUS_KM: f64 = 6371.0;
const MAX_POINTS: usize = 1024;

/// In degrees.
#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    lat: f64,
    lon: f64,
}

impl Point {
    fn new(lat: Option<Value>, lon: Option<Value>) -> Option<Self> {
        let (lat, lon) = (number(lat?)?, number(lon?)?);
        (lat.abs() <= 90.0 && lon.abs() <= 180.0).then_some(Self { lat, lon })
    }

    pub fn of_headers(headers: Table) -> Option<Self> {
        Self::new(headers.get("x-geo-lat"), headers.get("x-geo-lon"))
    }

    /// Along a great circle, by the haversine formula.
    fn distance_km(self, other: Self) -> f64 {
        let haversine = |degrees: f64| pow(sin(degrees.to_radians() / 2.0), 2.0);
        let narrowing = cos(self.lat.to_radians()) * cos(other.lat.to_radians());
        let sum = haversine(other.lat - self.lat) + narrowing * haversine(other.lon - self.lon);
        2.0 * EARTH_RADIUS_KM * asin(sqrt(sum.min(1.0)))
    }
}

fn number(value: Value) -> Option<f64> {
    match value {
        Value::F32(number) => Some(number.into()),
        Value::F64(number) => Some(number),
        Value::Decimal { scale, digits } => {
            Some(f64::from(digits.cast_signed()) / pow(10.0, scale.into()))
        }
        other => other.as_integer().map(|it| it as f64).or_else(|| other.as_str()?.parse().ok()),
    }
}

#[derive(Debug)]
pub(super) enum Area {
    Circle {
        centre: Point,
        radius_km: f64,
    },
    /// It crosses the 180th meridian if its first longitude is the greater.
    Box {
        min: Point,
        max: Point,
    },
    Polygon(Vec<Point>),
}

impl Area {
    /// `None` if an entry of this name is no area. An error says what is expected.
    pub fn parse(name: &[u8], value: Value) -> Result<Option<Self>, &'static str> {
        let table = if let Value::Table(table) = value { table } else { Table::default() };
        let (area, expected) = match name {
            b"geo-within-radius" => (
                Self::circle(table),
                "geo-within-radius takes a table of lat and lon in degrees, and radius_km above 0",
            ),
            b"geo-bbox" => (
                Self::bounding_box(table),
                "geo-bbox takes a table of min_lat, max_lat, min_lon and max_lon in degrees",
            ),
            b"geo-polygon" => (
                Self::polygon(table),
                "geo-polygon takes a table whose points are 3 to 1024 arrays of lat and lon in degrees",
            ),
            _ => return Ok(None),
        };
        area.map(Some).ok_or(expected)
    }

    fn circle(table: Table) -> Option<Self> {
        let radius_km = number(table.get("radius_km")?).filter(|&km| km > 0.0)?;
        Some(Self::Circle { centre: Point::new(table.get("lat"), table.get("lon"))?, radius_km })
    }

    fn bounding_box(table: Table) -> Option<Self> {
        let min = Point::new(table.get("min_lat"), table.get("min_lon"))?;
        let max = Point::new(table.get("max_lat"), table.get("max_lon"))?;
        (min.lat <= max.lat).then_some(Self::Box { min, max })
    }

    fn polygon(table: Table) -> Option<Self> {
        let Value::Array(points) = table.get("points")? else { return None };
        let points = points.iter().map(|point| {
            let Value::Array(pair) = point else { return None };
            let mut pair = pair.iter();
            Point::new(pair.next(), pair.next()).filter(|_| pair.next().is_none())
        });
        let points: Vec<_> = points.collect::<Option<_>>()?;
        (3..=MAX_POINTS).contains(&points.len()).then_some(Self::Polygon(points))
    }

    pub fn point_count(&self) -> usize {
        if let Self::Polygon(points) = self { points.len() } else { 1 }
    }

    pub fn contains(&self, it: Point) -> bool {
        match self {
            Self::Circle { centre, radius_km } => centre.distance_km(it) <= *radius_km,
            Self::Box { min, max } => {
                let (is_east, is_west) = (it.lon >= min.lon, it.lon <= max.lon);
                let is_between =
                    if min.lon <= max.lon { is_east && is_west } else { is_east || is_west };
                is_between && (min.lat..=max.lat).contains(&it.lat)
            }
            // A line from a point inside to the east crosses an odd number of edges.
            Self::Polygon(points) => {
                let edges = points.iter().zip(points.iter().cycle().skip(1));
                let crossed = edges.filter(|(a, b)| {
                    (a.lat > it.lat) != (b.lat > it.lat)
                        && it.lon < a.lon + (b.lon - a.lon) * (it.lat - a.lat) / (b.lat - a.lat)
                });
                crossed.count() % 2 == 1
            }
        }
    }
}
